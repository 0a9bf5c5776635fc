#include "gil.h"

#include <pthread.h>
#include <unistd.h>

namespace ferrule {

// A Python that is exiting may answer a request for the GIL with pthread_exit, whose unwinding
// aborts the process when it meets a destructor. So the thread is parked here, as Python 3.14
// itself does. This file is compiled without exceptions, which makes the handler independent of
// the unwinder: a wheel's static copy of that cannot take over from the system's.
GilRelease::~GilRelease() {
  void (*const park)(void*) = [](void*) {
    for (;;) pause();
  };
  pthread_cleanup_push(park, nullptr);
  PyEval_RestoreThread(state_);
  pthread_cleanup_pop(0);
}

}  // namespace ferrule
