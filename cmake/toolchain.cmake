# Compiler settings that every target shares.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Loops that need more get it through OARLOCK_KERNEL_FLAGS; -O3 everywhere only slows the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

# Without contraction, a loop's vector body and its scalar tail round alike, so bits do not depend on how work is cut.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math)
add_compile_definitions(EIGEN_FAST_MATH=0)
if(OARLOCK_ARCH)
  add_compile_options(-march=${OARLOCK_ARCH})
endif()

if(OARLOCK_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")
  add_compile_options(-fsanitize=${OARLOCK_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${OARLOCK_SANITIZE})
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(OARLOCK_KERNEL_FLAGS -fvect-cost-model=dynamic -funswitch-loops)
endif()

# GCC 12 sees overlaps in std::string's operator+ that are not there.
set(OARLOCK_WARNINGS -Wall -Wextra -Wno-missing-field-initializers $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
if(OARLOCK_WERROR)
  list(APPEND OARLOCK_WARNINGS -Werror)
endif()
