cmake_minimum_required(VERSION 3.21)
project(lockstep VERSION 0.1.0 LANGUAGES C)

option(LKS_WERROR "Treat compiler warnings in the source as errors" OFF)
option(LKS_TESTS "Build the tests" ON)
option(LKS_CUDA "Build the CUDA port, if nvcc, cuBLAS and NCCL are found" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A contracted multiply-add would change the bits.
add_compile_options(-ffp-contract=off -fno-math-errno)
add_compile_options(-Wall -Wextra -Wconversion $<$<BOOL:${LKS_WERROR}>:-Werror>)
add_compile_definitions(_XOPEN_SOURCE=700 _DEFAULT_SOURCE _FILE_OFFSET_BITS=64)

# AddressSanitizer can follow a C++ port's exceptions only if the C++ library is there at the start.
if(CMAKE_C_FLAGS MATCHES "-fsanitize=[^ ]*address")
  string(APPEND CMAKE_EXE_LINKER_FLAGS " -Wl,--no-as-needed -l:libstdc++.so.6")
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)

add_library(lks_spec INTERFACE)
target_include_directories(lks_spec INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/spec/include>)

add_subdirectory(ref)

# The vendor's template, built here as it is outside: with and without float64.
file(GLOB sample_sources CONFIGURE_DEPENDS docs/sample_port/*.c)
foreach(name sample sample_fast)
  add_library(${name} MODULE ${sample_sources})
  set_target_properties(${name} PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/ports)
  target_compile_definitions(${name} PRIVATE SAMPLE_EXACT=$<STREQUAL:${name},sample>)
  target_compile_options(${name} PRIVATE -O2)
  target_link_libraries(${name} PRIVATE lks_spec lks_warnings Threads::Threads m)
endforeach()
add_library(one_kernel MODULE docs/example/one_kernel.c)
target_link_libraries(one_kernel PRIVATE lks_spec lks_warnings)

# find_package(lockstep) gives lockstep::headers, lockstep::lockstep and lockstep::program.
include(GNUInstallDirs)
set_target_properties(lks_spec PROPERTIES EXPORT_NAME headers)
set_target_properties(lockstep_cli PROPERTIES
  EXPORT_NAME program INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
install(TARGETS lks_spec lockstep lockstep_cli EXPORT lockstep
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstep-targets.cmake
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
install(FILES ref/conform/lockstep-config.cmake ref/conform/lockstep-conformance.cmake
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
install(DIRECTORY fixtures DESTINATION share/lockstep
  FILES_MATCHING PATTERN suite.json PATTERN *.jsonl REGEX "/fixtures/(checkpoints|data|models)$" EXCLUDE)
add_executable(lockstep::program ALIAS lockstep_cli)
include(ref/conform/lockstep-conformance.cmake)
install(DIRECTORY spec/include/ TYPE INCLUDE)
install(DIRECTORY docs/sample_port DESTINATION ${CMAKE_INSTALL_DATADIR}/lockstep)
install(FILES docs/example/one_kernel.c DESTINATION ${CMAKE_INSTALL_DATADIR}/lockstep)
if(LKS_CUDA)
  add_subdirectory(gpu)
endif()

if(LKS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
