# The CUDA port's sources, compiled for the host on a simulator: see docs/cudasim.md.
option(LKS_CUDASIM "Build the CUDA port on the simulator, if the headers are found" ON)
if(NOT LKS_CUDASIM)
  return()
endif()
find_path(LKS_CUDA_HEADERS cuda_runtime.h
  HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_ROOT} ENV CUDA_PATH ENV CUDA_HOME
  PATHS /usr/local/cuda PATH_SUFFIXES include)
find_path(LKS_CUBLAS_HEADERS cublas_v2.h HINTS ${LKS_CUDA_HEADERS})
find_path(LKS_NCCL_HEADERS nccl.h HINTS ${LKS_CUDA_HEADERS})
include(CheckLanguage)
if(LKS_CUDA_HEADERS AND LKS_CUBLAS_HEADERS AND LKS_NCCL_HEADERS)
  check_language(CXX)
endif()
if(NOT (LKS_CUDA_HEADERS AND LKS_CUBLAS_HEADERS AND LKS_NCCL_HEADERS AND CMAKE_CXX_COMPILER))
  message(STATUS "No cudasim.so: it needs a C++ compiler and the headers of CUDA, cuBLAS and NCCL")
  return()
endif()

enable_language(CXX)
# The presets ask for sanitizers and counters in the C flags. Only the port is counted.
separate_arguments(c_flags NATIVE_COMMAND "${CMAKE_C_FLAGS}")
set(counting ${c_flags})
list(FILTER counting INCLUDE REGEX "coverage|profile")
list(FILTER c_flags EXCLUDE REGEX "coverage|profile")
list(JOIN c_flags " " c_flags)
string(APPEND CMAKE_CXX_FLAGS " ${c_flags}")
add_link_options(${counting})
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# Compilers spend most of their time on the headers, so a folder's sources are compiled as one.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/.clang-tidy
  "InheritParentConfig: true\nChecks: -bugprone-suspicious-include\n")

file(GLOB sources CONFIGURE_DEPENDS device/*.cpp runtime/*.cpp libraries/*.cpp)
add_library(cudasim_machine OBJECT ${sources})
target_include_directories(cudasim_machine PUBLIC include PRIVATE device runtime libraries)
target_include_directories(cudasim_machine SYSTEM PUBLIC
  ${LKS_CUDA_HEADERS} ${LKS_CUBLAS_HEADERS} ${LKS_NCCL_HEADERS})
target_link_libraries(cudasim_machine PUBLIC PkgConfig::OPENBLAS Threads::Threads ${CMAKE_DL_LIBS})
# Barriers are most of every run, so the simulator itself is optimised and uninstrumented in every
# build. It still tells AddressSanitizer about its stacks and its memory.
target_compile_options(cudasim_machine PRIVATE -O2 -g0 -fno-sanitize=all
  $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-fcf-protection=none>)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=[^ ]*address")
  target_compile_definitions(cudasim_machine PUBLIC CUDASIM_ASAN)
endif()

# Compiles a target's sources as CUDA for the host, and links it with the simulator.
function(lks_simulate target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    string(REGEX REPLACE ".*/([^/]*)/[^/]*$" "\\1" folder ${source})
    set_source_files_properties(${source} PROPERTIES LANGUAGE CXX UNITY_GROUP ${folder})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  target_link_libraries(${target} PRIVATE cudasim_machine)
  # Kernels read memory through vector types, as nvcc allows.
  target_compile_options(${target} PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas -g1
    # Unrolling is for a GPU's registers, and with sanitizers it takes minutes.
    $<$<CXX_COMPILER_ID:Clang>:-mllvm -pragma-unroll-threshold=0 -Wno-pass-failed>
    # These two need a C++ runtime of the sanitizer, which the C programs that load the port lack.
    $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=vptr -fno-sanitize=function>
    # The interface's enumerations are C's, which may hold any value: the port checks them itself.
    -fno-sanitize=enum
    "SHELL:-include ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/include/cudasim_language.h")
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/gpu/*.cu)
if(sources)
  add_library(cudasim MODULE ${sources})
  lks_simulate(cudasim)
  target_include_directories(cudasim PRIVATE ${PROJECT_SOURCE_DIR}/gpu)
  target_link_libraries(cudasim PRIVATE lks_spec)
  target_compile_options(cudasim PRIVATE ${counting} $<$<CONFIG:Release>:-O2>)
  # The simulator's threads outlive dlclose.
  target_link_options(cudasim PRIVATE
    LINKER:-z,nodelete,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(cudasim PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/ports)
endif()

file(GLOB sources CONFIGURE_DEPENDS rules/*.cu)
add_executable(cudasim.rules ${sources})
lks_simulate(cudasim.rules)
target_include_directories(cudasim.rules PRIVATE ${PROJECT_SOURCE_DIR}/gpu)
target_link_libraries(cudasim.rules PRIVATE lks_test_support)
target_compile_options(cudasim.rules PRIVATE -O0)
add_test(NAME cudasim.rules COMMAND cudasim.rules)
set_tests_properties(cudasim.rules PROPERTIES LABELS cudasim)
