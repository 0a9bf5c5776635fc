#pragma once

#include <Python.h>

namespace ferrule {

// Releases the GIL for as long as it lives. Unlike nanobind's guard, it is safe in a daemon thread
// that is still inside a kernel when the interpreter exits.
class GilRelease {
 public:
  GilRelease() : state_(PyEval_SaveThread()) {}
  ~GilRelease();
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

 private:
  PyThreadState* state_;
};

}  // namespace ferrule
