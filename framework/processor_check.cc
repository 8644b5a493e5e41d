// Built for the plainest x86-64, and run before any other code of ours, so that an old processor gets a message and
// not an illegal instruction.
#ifdef OARLOCK_NEEDS_AVX2
#include <unistd.h>

#include <cstdio>

namespace {

[[gnu::constructor(101)]] void check_processor() {
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")) return;
  std::fputs(
      "This build of Oarlock needs AVX2, FMA and BMI2 (x86-64-v3), which this processor lacks.\n"
      "Build it again with the CMake option -DOARLOCK_ARCH=x86-64.\n",
      stderr);
  _exit(1);
}

}  // namespace
#endif
