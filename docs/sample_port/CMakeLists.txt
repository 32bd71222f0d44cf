# A port to copy and change. It builds Lockstep's plain kernels from their sources, and links
# nothing of Lockstep's.
cmake_minimum_required(VERSION 3.21)
project(sample_port LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# A contracted multiply-add would change the bits (NUM-1).
add_compile_options(-ffp-contract=off -fno-math-errno)

find_package(Threads REQUIRED)
if(NOT TARGET lockstep::headers)
  find_package(lockstep REQUIRED CONFIG)
endif()

# What the variants share, which has no float64 in it. They leave out the fused operations.
set(plain ${lockstep_DATA_DIR}/ref/plain)
file(GLOB kernels CONFIGURE_DEPENDS ${plain}/*.c)
list(REMOVE_ITEM kernels ${plain}/fused.c)
add_library(sample_common OBJECT
  port.c streams.c communication.c launch.c sums/sgemm.c ${kernels} ${plain}/sums/fast.c)
target_compile_definitions(sample_common PRIVATE LKS_NO_FLOAT64)
target_include_directories(sample_common PUBLIC . ${plain})
target_link_libraries(sample_common PUBLIC lockstep::headers Threads::Threads m)

# The variants differ in their exact sums. Keep the one that suits your device.
add_library(sample MODULE sums/float64.c ${plain}/sums/exact.c)
add_library(sample_int8 MODULE sums/int8.c)
add_library(sample_fast MODULE sums/fast_only.c)
foreach(variant sample sample_int8 sample_fast)
  target_link_libraries(${variant} PRIVATE sample_common)
  set_target_properties(${variant} PROPERTIES PREFIX "")
endforeach()
