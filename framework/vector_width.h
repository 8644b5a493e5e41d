// Runs a loop with AVX-512 where the processor has it. The rest of the build assumes less.
#pragma once

namespace oarlock {

// False if the processor lacks it, or if OARLOCK_AVX512=0.
bool use_avx512();

#if defined(__x86_64__)
#define OARLOCK_AVX512 [[gnu::target("avx512f,avx512vl,avx512dq,avx512bw"), gnu::flatten]]
#else
#define OARLOCK_AVX512
#endif

}  // namespace oarlock
