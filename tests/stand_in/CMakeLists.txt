# A strict stand-in for a GPU, libstand_in.so. See stream.h.
oarlock_gpu_backend(stand_in tests/stand_in/launch.h memory.cc watch.cc stream.cc libraries.cc mistakes.cc)
# The compiler reports each load and store to watch.cc, as it would to ThreadSanitizer, which is not linked.
target_compile_options(stand_in PRIVATE -O0 -ffunction-sections -fsanitize=thread)
set_source_files_properties(memory.cc watch.cc stream.cc libraries.cc PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=thread")
