# Checks of nvcc's output, on the very objects that make cuda.so.
if(TARGET cuda_port)
  set_target_properties(cuda_port PROPERTIES
    CUDA_COMPILER_LAUNCHER ${CMAKE_CURRENT_SOURCE_DIR}/record)
  add_test(NAME nvcc.output COMMAND_EXPAND_LISTS
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check $<TARGET_OBJECTS:cuda_port>)
  add_test(NAME nvcc.check
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/test_check.sh ${CMAKE_CUDA_COMPILER})
  set_tests_properties(nvcc.output nvcc.check PROPERTIES LABELS nvcc)
endif()
