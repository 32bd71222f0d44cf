# build/tests/chips/chips.so is the sample port with the arithmetic that `--port-option chip=NAME` names.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/ref/plain/*.c)
add_library(chip_kernels OBJECT ${kernels})
target_include_directories(chip_kernels PUBLIC ${PROJECT_SOURCE_DIR}/ref/plain)
target_compile_definitions(chip_kernels PRIVATE CHIP_REPLACES_FUNCTIONS)
target_compile_options(chip_kernels PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/functions.h)
target_link_libraries(chip_kernels PUBLIC lks_spec)

add_library(chips MODULE chips.c flash.c sums.c)
set_target_properties(chips PROPERTIES PREFIX "")
target_compile_definitions(chips PRIVATE SAMPLE_PORT="$<TARGET_FILE:sample_fast>")
target_link_libraries(chips PRIVATE chip_kernels lks_warnings m ${CMAKE_DL_LIBS})
add_dependencies(chips sample_fast)
