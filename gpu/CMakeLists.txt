# The CUDA port, ports/cuda.so, where its compiler and libraries are found: see docs/cuda.md.
include(CheckLanguage)
check_language(CXX)
check_language(CUDA)
if(NOT CMAKE_CXX_COMPILER OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No cuda.so: it needs nvcc and a C++ compiler")
  return()
endif()
# Machine code for A100 and H100, and PTX that the driver compiles for anything newer.
set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "The GPUs that cuda.so is compiled for")
enable_language(CXX CUDA)
find_package(CUDAToolkit QUIET)
find_path(LKS_NCCL_HEADERS nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT TARGET CUDA::cublas OR NOT LKS_NCCL_HEADERS)
  message(STATUS "No cuda.so: it needs cuBLAS, and NCCL's header")
  return()
endif()

# Before 2.22, NCCL cannot abort several communicators at once.
file(STRINGS ${LKS_NCCL_HEADERS}/nccl.h nccl_version REGEX "^#define NCCL_VERSION_CODE")
string(REGEX MATCH "[0-9]+" nccl_version "${nccl_version}")
if(nccl_version LESS 22200)
  message(STATUS "No cuda.so: it needs NCCL 2.22 or later")
  return()
endif()

# nvcc does not take the C compiler's options, and is slow: host/ has no kernels, and goes round it.
get_directory_property(host_options COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
file(GLOB host_sources CONFIGURE_DEPENDS host/*.cu)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu exact/*.cu fast/*.cu)
set_source_files_properties(${host_sources} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "${host_options}")
# Nothing is fused but by fmaf, and nothing approximated but in isa/.
set(kernel_options -fmad=false -ftz=false -prec-div=true -prec-sqrt=true
  -Xcompiler=-ffp-contract=off $<$<BOOL:${LKS_WERROR}>:-Werror=all-warnings>)
set_source_files_properties(${kernel_sources} PROPERTIES COMPILE_OPTIONS "${kernel_options}")

add_library(cuda_port MODULE ${host_sources} ${kernel_sources})
target_include_directories(cuda_port PRIVATE isa)
target_include_directories(cuda_port SYSTEM PRIVATE ${LKS_NCCL_HEADERS})
target_link_libraries(cuda_port PRIVATE
  lks_spec CUDA::cudart CUDA::cublas Threads::Threads ${CMAKE_DL_LIBS})
# CUDA's own threads outlive dlclose. With new tags, LD_LIBRARY_PATH comes before the Toolkit's folder.
target_link_options(cuda_port PRIVATE
  LINKER:-z,nodelete,-z,defs,--enable-new-dtags,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(cuda_port PROPERTIES
  OUTPUT_NAME cuda PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/ports
  CXX_STANDARD 17 CXX_EXTENSIONS OFF CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Shared)
install(TARGETS cuda_port DESTINATION ${CMAKE_INSTALL_LIBDIR}/lockstep/ports)
