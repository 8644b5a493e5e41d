#pragma once

// Marks code that a kernel runs on whichever device it was given.
#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__
#else
#define HOST_DEVICE
#endif
