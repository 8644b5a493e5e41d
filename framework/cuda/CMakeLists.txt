# The CUDA back end, liboarlock_cuda.so.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90) # Code for both, and PTX for whatever comes later.
endif()
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)
find_path(CUDNN_INCLUDE cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR} REQUIRED)
set(OARLOCK_CUDA_HOST_FLAGS -O2 CACHE STRING "How nvcc optimises the host's code")
set(CMAKE_CUDA_FLAGS_RELEASE "${OARLOCK_CUDA_HOST_FLAGS} -DNDEBUG")
set_property(DIRECTORY PROPERTY COMPILE_OPTIONS "") # Those are the C++ compiler's.
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20) # CMake before 3.25.2 does not know it.

oarlock_gpu_backend(oarlock_cuda framework/cuda/launch.h stream.cu product.cu sort.cu convolution.cu)
get_target_property(sources oarlock_cuda SOURCES)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CUDA)
# Without fused multiply-adds and denormals, an optimizer's rule gives the CPU's bits. A host function in a kernel is
# only a warning by default (20011, 20014), and gives garbage.
target_compile_options(oarlock_cuda PRIVATE --extended-lambda --expt-relaxed-constexpr --fmad=false --ftz=true
                       --diag-error=20011,20013,20014,20015 --diag-suppress=177 -Wno-deprecated-declarations
                       -Xcompiler=-fvisibility=hidden,-ffunction-sections)
target_compile_definitions(oarlock_cuda PRIVATE FMT_USE_CONSTEXPR=1) # fmt 9 needs it, yet denies it to nvcc.
target_include_directories(oarlock_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE})
target_link_libraries(oarlock_cuda PRIVATE CUDA::cublas ${CUDNN_LIBRARY})
set_target_properties(oarlock_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

# It must lie beside the module.
if(SKBUILD)
  install(TARGETS oarlock_cuda LIBRARY DESTINATION oarlock)
elseif(OARLOCK_PYTHON)
  set_target_properties(oarlock_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/oarlock)
endif()
