# Gives a target of ours the include path and the warnings.
function(oarlock_configure target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
  target_compile_options(${target} PRIVATE ${OARLOCK_WARNINGS})
endfunction()

# One folder's library: every .cc file in it, except *_main.cc. It is a set of objects, because ops register themselves
# and nothing else refers to them.
function(oarlock_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "_main\\.cc$")
  add_library(${name} OBJECT ${sources})
  oarlock_configure(${name})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

# Compiles a .proto file of the current folder into a library. Include it as "folder/name.pb.h". With GRPC, its services
# are in "folder/name.grpc.pb.h".
function(oarlock_protobuf target name)
  file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${name})
  set(stem ${PROJECT_BINARY_DIR}/${path})
  set(generated ${stem}.pb.cc ${stem}.pb.h)
  set(options --cpp_out=${PROJECT_BINARY_DIR})
  if("GRPC" IN_LIST ARGN)
    list(APPEND generated ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
    list(APPEND options --grpc_out=${PROJECT_BINARY_DIR} --plugin=protoc-gen-grpc=${GRPC_PLUGIN})
  endif()
  add_custom_command(
    OUTPUT ${generated}
    COMMAND protobuf::protoc ${options} -I${PROJECT_SOURCE_DIR} ${path}.proto
    DEPENDS ${name}.proto)
  target_sources(${target} PRIVATE ${generated})
  set_source_files_properties(${generated} PROPERTIES COMPILE_OPTIONS -w)
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf)
endfunction()

# Links the whole product into a program or module.
function(oarlock_link target)
  oarlock_configure(${target})
  target_link_libraries(${target} PRIVATE oarlock_framework oarlock_operators oarlock_io oarlock_inference oarlock_distributed)
endfunction()

# A GPU's back end: the given sources, and every op and primitive compiled again over the `launch` of `header`. It takes
# what it needs of framework/ from an archive, so it links neither protobuf nor gRPC.
function(oarlock_gpu_backend target header)
  file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/operators/*.cc ${PROJECT_SOURCE_DIR}/framework/gpu/*_kernels.cc)
  add_library(${target} MODULE ${ARGN} ${kernels})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  # nvcc cannot check fmt 9's format strings. The CPU's build has done so.
  target_compile_definitions(${target} PRIVATE OARLOCK_GPU FMT_CONSTEVAL=)
  target_compile_options(${target} PRIVATE "SHELL:-include ${header}")
  target_link_libraries(${target} PRIVATE oarlock_framework_archive)
  target_link_options(${target} PRIVATE LINKER:--gc-sections LINKER:--no-undefined LINKER:--as-needed
                      LINKER:--exclude-libs,ALL)
endfunction()
