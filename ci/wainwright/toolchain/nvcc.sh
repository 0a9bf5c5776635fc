#!/usr/bin/env bash
# Stands in for nvcc, to make its output reproducible and safe to cache.
set -u
self=$(readlink -f "$0")
real=${self%/*}/nvcc.real

# ccache calls us back here. It was given -c, without which it takes a command for a link.
if [[ ${1-} == */nvcc.real ]]; then
  arguments=()
  for argument in "${@:2}"; do [[ $argument == -c ]] || arguments+=("$argument"); done
  exec "$real" "${arguments[@]}"
fi

# ccache does not hash these variables, so they become arguments.
read -ra before <<<"${NVCC_PREPEND_FLAGS-}"
read -ra after <<<"${NVCC_APPEND_FLAGS-}"
unset NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS
set -- "${before[@]}" "$@" "${after[@]}"

phase= sources=() has_depfile= seeded= cacheable=yes previous=
for argument; do
  case $argument in
    -c | --compile | -dc | --device-c) phase=object ;;
    -fatbin | --fatbin | -cubin | --cubin | -ptx | --ptx) phase=device ;;
    -MD | --generate-dependencies-with-compile) has_depfile=yes ;;
    -frandom-seed* | --frandom-seed*) seeded=yes ;;
    # These list only some headers, or write files that ccache would not restore.
    -MMD | --generate-nonsystem-dependencies-with-compile | -keep* | --keep* | -save-temps | \
      --save-temps | -v | --verbose | -dryrun | --dryrun) cacheable= ;;
    -*) ;;
    *.cu | *.cpp | *.cc | *.cxx | *.c) [[ $previous == -o ]] || sources+=("$argument") ;;
  esac
  previous=$argument
done
[[ $phase && ${#sources[@]} == 1 ]] || exec "$real" "$@"

# Without these, symbols are named after the process id and a random number.
if [[ "@SEEDS@" && ! $seeded ]]; then
  set -- "$@" "--frandom-seed=${sources[0]#"${WAINWRIGHT_PROJECT-}"}"
fi
[[ $phase == device ]] || set -- "$@" --objdir-as-tempdir

[[ $cacheable && ${CCACHE_DIR-} ]] || exec "$real" "$@"
[[ $phase == object || " $* " == *" -o "* ]] || exec "$real" "$@"

# Left to itself, ccache hashes the source as preprocessed for one architecture, and so misses an
# edit inside another's `#if __CUDA_ARCH__`. Depend mode hashes every file that nvcc read.
export CCACHE_DEPEND=1 CCACHE_DIRECT=1 CCACHE_COMPILERTYPE=nvcc
export CCACHE_NAMESPACE="${CCACHE_NAMESPACE-}-${WAINWRIGHT_CUDA_KEY-}"
if [[ ! $has_depfile ]]; then
  depfile=$(mktemp)
  trap 'rm -f "$depfile"' EXIT
  set -- "$@" -MD -MF "$depfile"
fi
if [[ $phase == device ]]; then
  export CCACHE_PREFIX=$self
  set -- -c "$@"
fi
ccache "$real" "$@"
