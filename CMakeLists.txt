cmake_minimum_required(VERSION 3.26...4.0)
project(timlcy LANGUAGES C)

option(TIMLCY_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(TIMLCY_EMULATE_AVX512 "Build the AVX-512 kernels on SIMDe, to test them on AVX2" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(OpenMP REQUIRED COMPONENTS C)

set(SOURCES ${PROJECT_SOURCE_DIR}/timlcy/_kernels)
file(GLOB DECLARATIONS CONFIGURE_DEPENDS ${SOURCES}/*.pxd)
file(GLOB KERNELS CONFIGURE_DEPENDS RELATIVE ${SOURCES} ${SOURCES}/*.pyx)
list(TRANSFORM KERNELS REPLACE "\\.pyx$" "")
list(REMOVE_ITEM KERNELS executor)

# The table of kernels. Each element type has its modules, which are compiled once for each of its
# instruction sets, SETS_<type>, with FLAGS_<type>_<set>. cores.py picks a set for each type.
set(TYPES float32 float16 int8)
set(KERNELS_int8 ${KERNELS})
list(FILTER KERNELS_int8 INCLUDE REGEX "^q")
set(KERNELS_float32 ${KERNELS})
list(REMOVE_ITEM KERNELS_float32 ${KERNELS_int8})
# These compute in float16. The others of that type only store it, and compute in float32.
set(FLOAT16_ARITHMETIC conv conv_gradient depthwise pool winograd)
set(KERNELS_float16 ${FLOAT16_ARITHMETIC} elementwise matvec reduce resample)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(SETS_float32 avx512 avx2 generic)
  set(SETS_int8 ${SETS_float32} avx512_vnni)
  set(avx2 -mavx2 -mfma)
  set(FLAGS_float32_avx2 ${avx2})
  set(FLAGS_int8_avx2 ${avx2})
  if(TIMLCY_EMULATE_AVX512)
    set(FLAGS_float32_avx512 ${avx2} -DTIMLCY_EMULATE_AVX512 -Wno-psabi)
    set(FLAGS_int8_avx512 ${FLAGS_float32_avx512})
    set(FLAGS_int8_avx512_vnni ${FLAGS_float32_avx512})
  else()
    set(FLAGS_float32_avx512 ${avx2} -mavx512f)
    set(FLAGS_int8_avx512 ${FLAGS_float32_avx512} -mavx512bw)
    set(FLAGS_int8_avx512_vnni ${FLAGS_int8_avx512} -mavx512vnni)
  endif()
  list(APPEND FLAGS_int8_avx512_vnni -DTIMLCY_AVX512 -DTIMLCY_DOT_PRODUCT)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|armv[78])")
  set(SETS_float32 neon generic)
  set(SETS_int8 ${SETS_float32})
  if(CMAKE_SIZEOF_VOID_P EQUAL 4)
    set(FLAGS_float32_neon -march=armv7-a -mfpu=neon)
    set(FLAGS_int8_neon ${FLAGS_float32_neon})
  else()
    set(SETS_float16 neon_fp16)
    set(FLAGS_float16_neon_fp16 -march=armv8.2-a+fp16 -DTIMLCY_NEON -DTIMLCY_FLOAT16
        -Werror=incompatible-pointer-types)
    list(APPEND SETS_int8 neon_dot)
    set(FLAGS_int8_neon_dot -march=armv8.2-a+dotprod -DTIMLCY_NEON -DTIMLCY_DOT_PRODUCT)
  endif()
else()
  set(SETS_float32 generic)
  set(SETS_int8 generic)
endif()

set(DIRECTIVES boundscheck=False,wraparound=False,cdivision=True,binding=False,auto_pickle=False)

function(cythonize name)
  add_custom_command(
    OUTPUT ${name}.c
    COMMAND Python::Interpreter -m cython -3 -X ${DIRECTIVES} -I ${PROJECT_SOURCE_DIR}
            ${SOURCES}/${name}.pyx -o ${name}.c
    DEPENDS ${SOURCES}/${name}.pyx ${DECLARATIONS}
    VERBATIM)
  add_custom_target(${name}_source DEPENDS ${name}.c)
endfunction()

add_library(one_thread STATIC include/one_thread.c)
set_target_properties(one_thread PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_link_options(one_thread INTERFACE LINKER:--wrap=GOMP_parallel)

# Compiles a module's C into timlcy/_kernels/<folder>, with the flags that follow.
function(add_module target name folder)
  if(SKBUILD_SABI_VERSION)
    python_add_library(${target} MODULE ${name}.c WITH_SOABI USE_SABI ${SKBUILD_SABI_VERSION})
  else()
    python_add_library(${target} MODULE ${name}.c)
  endif()
  add_dependencies(${target} ${name}_source)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} C_VISIBILITY_PRESET hidden
                        LIBRARY_OUTPUT_DIRECTORY modules/${folder})
  if(SKBUILD_SABI_VERSION)
    set_target_properties(${target} PROPERTIES SUFFIX .abi3.so)
  endif()
  target_include_directories(${target} PRIVATE include)
  target_link_libraries(${target} PRIVATE one_thread OpenMP::OpenMP_C m)
  # Contraction is off so that a loop's body and its tail round alike, wherever threads split it.
  target_compile_options(${target} PRIVATE -O3 -ffp-contract=off -fno-math-errno
                         --param=max-completely-peeled-insns=2000
                         --param=max-completely-peel-times=20 -include timlcy/cython.h ${ARGN})
  if(TIMLCY_SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_compile_options(${target} PRIVATE -O1 -g1 ${sanitizers})
    target_link_options(${target} PRIVATE ${sanitizers})
  endif()
  install(TARGETS ${target} DESTINATION timlcy/_kernels/${folder})
endfunction()

cythonize(executor)
add_module(executor executor . -DTIMLCY_EMULATES_AVX512=$<BOOL:${TIMLCY_EMULATE_AVX512}>)

foreach(name IN LISTS KERNELS)
  cythonize(${name})
endforeach()
foreach(type IN LISTS TYPES)
  foreach(name IN LISTS KERNELS_${type})
    foreach(isa IN LISTS SETS_${type})
      set(flags ${FLAGS_${type}_${isa}})
      if(type STREQUAL "float16" AND name IN_LIST FLOAT16_ARITHMETIC)
        list(APPEND flags -DTIMLCY_FLOAT16_LANES)
      endif()
      string(TOUPPER ${isa} ISA)
      add_module(${isa}_${name} ${name} ${isa} -DTIMLCY_${ISA} ${flags})
    endforeach()
  endforeach()
endforeach()
