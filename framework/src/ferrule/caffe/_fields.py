"""The fields of Caffe's files: their names, types and defaults.

A field is `name:type`, then `*` if it repeats, `#number` if it is read from binary files, and
`=default`. Text files go by name alone, so their messages need no numbers.
"""

_OLD_TRANSFORM = "scale:float=1 mean_file:string crop_size:uint32 mirror:bool"
_SIDES = "kernel_h:uint32 kernel_w:uint32 stride_h:uint32 stride_w:uint32 pad_h:uint32 pad_w:uint32"
_WEIGHTS = "num_output:uint32 bias_term:bool=true weight_filler:Filler bias_filler:Filler"
_EXPONENT = "base:float=-1 scale:float=1 shift:float"

# The blocks of a layer. Each is a field called NAME_param.
BLOCKS = {
    "accuracy": "top_k:uint32=1 axis:int32=1 ignore_label:int32",
    "argmax": "out_max_val:bool top_k:uint32=1 axis:int32",
    "batch_norm": "use_global_stats:bool moving_average_fraction:float=0.999 eps:float=1e-05",
    "bias": "axis:int32=1 num_axes:int32=1 filler:Filler",
    "clip": "min:float max:float",
    "concat": "axis:int32=1 concat_dim:uint32=1",
    "contrastive_loss": "margin:float=1 legacy_version:bool",
    "convolution": f"""{_WEIGHTS} {_SIDES} kernel_size:uint32* stride:uint32* pad:uint32*
        dilation:uint32* group:uint32=1 axis:int32=1 engine:Engine force_nd_im2col:bool""",
    "crop": "axis:int32=2 offset:uint32*",
    "data": f"""source:string batch_size:uint32 backend:Database rand_skip:uint32 {_OLD_TRANSFORM}
        force_encoded_color:bool prefetch:uint32=4""",
    "dropout": "dropout_ratio:float=0.5",
    "dummy_data": """shape:Shape* data_filler:Filler* num:uint32* channels:uint32* height:uint32*
        width:uint32*""",
    "eltwise": "operation:Combination=SUM coeff:float* stable_prod_grad:bool=true",
    "elu": "alpha:float=1",
    "embed": f"{_WEIGHTS} input_dim:uint32",
    "exp": _EXPONENT,
    "flatten": "axis:int32=1 end_axis:int32=-1",
    "hdf5_data": "source:string batch_size:uint32 shuffle:bool",
    "hinge_loss": "norm:Norm",
    "image_data": f"""source:string root_folder:string batch_size:uint32=1 shuffle:bool
        rand_skip:uint32 new_height:uint32 new_width:uint32 is_color:bool=true {_OLD_TRANSFORM}""",
    "inner_product": f"{_WEIGHTS} axis:int32=1 transpose:bool",
    "input": "shape:Shape*",
    "log": _EXPONENT,
    "loss": "ignore_label:int32 normalization:Normalization=VALID normalize:bool",
    "lrn": """local_size:uint32=5 alpha:float=1 beta:float=0.75 k:float=1 norm_region:Region
        engine:Engine""",
    "memory_data": "batch_size:uint32 channels:uint32 height:uint32 width:uint32",
    "mvn": "normalize_variance:bool=true across_channels:bool eps:float=1e-09",
    "pooling": f"""pool:Pool kernel_size:uint32 stride:uint32=1 pad:uint32 {_SIDES}
        global_pooling:bool round_mode:Rounding engine:Engine""",
    "power": "power:float=1 scale:float=1 shift:float",
    "prelu": "filler:Filler channel_shared:bool",
    "reduction": "operation:Summary axis:int32 coeff:float=1",
    "relu": "negative_slope:float engine:Engine",
    "reshape": "shape:Shape axis:int32 num_axes:int32=-1",
    "scale": "axis:int32=1 num_axes:int32=1 filler:Filler bias_term:bool bias_filler:Filler",
    "sigmoid": "engine:Engine",
    "slice": "axis:int32=1 slice_point:uint32* slice_dim:uint32=1",
    "softmax": "axis:int32=1 engine:Engine",
    "swish": "beta:float=1",
    "tanh": "engine:Engine",
    "threshold": "threshold:float",
    "tile": "axis:int32=1 tiles:int32",
    "transform": f"{_OLD_TRANSFORM} mean_value:float* force_color:bool force_gray:bool",
    "window_data": f"""source:string root_folder:string batch_size:uint32 {_OLD_TRANSFORM}
        fg_threshold:float=0.5 bg_threshold:float=0.5 fg_fraction:float=0.25 context_pad:uint32
        crop_mode:string=warp cache_images:bool""",
}

_ANY_LAYER = " ".join(
    [
        "name:string bottom:string* top:string* include:Rule* exclude:Rule* loss_weight:float*",
        *(f"{name}_param:{name}_param" for name in BLOCKS),
    ]
)

MESSAGES = {
    **{f"{name}_param": fields for name, fields in BLOCKS.items()},
    "Shape": "dim:int64*#1",
    "Filler": """type:string=constant value:float min:float max:float=1 mean:float std:float=1
        sparse:int32=-1 variance_norm:Fan""",
    "State": "phase:Phase=TEST level:int32 stage:string*",
    "Rule": "phase:Phase min_level:int32 max_level:int32 stage:string* not_stage:string*",
    "Param": "name:string share_mode:Sharing lr_mult:float=1 decay_mult:float=1",
    "Layer": f"{_ANY_LAYER} type:string phase:Phase param:Param* propagate_down:bool*",
    "OldLayer": f"""{_ANY_LAYER} type:OldType param:string* blob_share_mode:Sharing* blobs_lr:float*
        weight_decay:float*""",
    "Net": """name:string layer:Layer* layers:OldLayer* input:string* input_shape:Shape*
        input_dim:int32* state:State force_backward:bool debug_info:bool""",
    "Solver": """net:string net_param:Net train_net:string train_net_param:Net train_state:State
        test_net:string* test_net_param:Net* test_state:State* test_iter:int32* test_interval:int32
        test_compute_loss:bool test_initialization:bool=true
        type:string=SGD solver_type:OldSolver momentum:float momentum2:float=0.999
        delta:float=1e-08 rms_decay:float=0.99 weight_decay:float regularization_type:string=L2
        clip_gradients:float=-1 iter_size:int32=1 max_iter:int32
        base_lr:float lr_policy:string gamma:float power:float stepsize:int32 stepvalue:int32*
        snapshot:int32 snapshot_prefix:string snapshot_after_train:bool=true snapshot_diff:bool
        snapshot_format:Format=BINARYPROTO weights:string*
        display:int32 average_loss:int32=1 debug_info:bool
        solver_mode:Mode device_id:int32 random_seed:int64=-1 layer_wise_reduce:bool=true""",
    "Datum": """channels:int32#1 height:int32#2 width:int32#3 data:bytes#4 label:int32#5
        float_data:float*#6 encoded:bool#7""",
    # Packed numbers look like bytes on the wire, and as bytes they go to NumPy in one piece.
    "Blob": """num:int32#1 channels:int32#2 height:int32#3 width:int32#4 data:bytes*#5 shape:Shape#7
        double_data:bytes*#8""",
    "SolverState": "iter:int32#1 learned_net:string#2 history:Blob*#3",
    # What matters of a .caffemodel, in each of its three generations.
    "Weights": "name:string#1 layers:OldStored*#2 layer:Stored*#100",
    "Stored": "name:string#1 type:string#2 blobs:Blob*#7",
    "OldStored": "layer:OldestStored#1 name:string#4 blobs:Blob*#6",
    "OldestStored": "name:string#1 blobs:Blob*#50",
}

# Each type in the old `layers` syntax, and its name today.
OLD_TYPES = {
    "NONE": "",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    **{name.upper(): name for name in ("AbsVal", "ArgMax", "BNLL", "LRN", "MVN", "ReLU", "TanH")},
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    **{
        name: name.title().replace("_", "")
        for name in """ACCURACY CONCAT CONTRASTIVE_LOSS CONVOLUTION DATA DECONVOLUTION DROPOUT
            DUMMY_DATA ELTWISE EUCLIDEAN_LOSS EXP FLATTEN HINGE_LOSS IMAGE_DATA INFOGAIN_LOSS
            INNER_PRODUCT MEMORY_DATA MULTINOMIAL_LOGISTIC_LOSS POOLING POWER SIGMOID
            SIGMOID_CROSS_ENTROPY_LOSS SILENCE SLICE SOFTMAX SPLIT THRESHOLD
            WINDOW_DATA""".split()  # noqa: SIM905
    },
}

# Values count from 0, or from a leading number. The first is the default.
ENUMS = {
    "Combination": "PROD SUM MAX",
    "Database": "LEVELDB LMDB",
    "Engine": "DEFAULT CAFFE CUDNN",
    "Fan": "FAN_IN FAN_OUT AVERAGE",
    "Format": "HDF5 BINARYPROTO",
    "Mode": "CPU GPU",
    "Norm": "1 L1 L2",
    "Normalization": "FULL VALID BATCH_SIZE NONE",
    "OldSolver": "SGD NESTEROV ADAGRAD RMSPROP ADADELTA ADAM",
    # Out of the way of Caffe's own numbers, so that `type: 4` is refused and not misread.
    "OldType": f"1000 {' '.join(OLD_TYPES)}",
    "Phase": "TRAIN TEST",
    "Pool": "MAX AVE STOCHASTIC",
    "Region": "ACROSS_CHANNELS WITHIN_CHANNEL",
    "Rounding": "CEIL FLOOR",
    "Sharing": "STRICT PERMISSIVE",
    "Summary": "1 SUM ASUM SUMSQ MEAN",
}
