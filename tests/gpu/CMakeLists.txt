# The CUDA port's tests. gpu.NAME runs on the simulator, and gpu.hardware.NAME on a GPU.
if(TARGET cudasim)
  add_library(lks_test_gpu STATIC simulated.c)
  target_include_directories(lks_test_gpu PUBLIC ../cudasim/include ../unit)
  target_link_libraries(lks_test_gpu PUBLIC lks_test_support ${CMAKE_DL_LIBS})
  target_compile_definitions(lks_test_gpu PUBLIC SIMULATED_PORT="$<TARGET_FILE:cudasim>")
  foreach(name kernels fused launches device communication nccl failures training)
    add_executable(gpu.${name} test_${name}.c)
    target_link_libraries(gpu.${name} PRIVATE lks_test_gpu)
    add_dependencies(gpu.${name} cudasim)
    add_test(NAME gpu.${name} COMMAND gpu.${name})
    set_tests_properties(gpu.${name} PROPERTIES LABELS gpu)
  endforeach()
  add_library(lks_test_launching STATIC launching.c)
  target_link_libraries(lks_test_launching PUBLIC lks_test_gpu lks_test_kernels)
  target_link_libraries(gpu.kernels PRIVATE lks_test_launching)
  target_link_libraries(gpu.fused PRIVATE lks_test_launching)
  target_link_libraries(gpu.launches PRIVATE lks_test_kernels)
  target_link_libraries(gpu.training PRIVATE lks_test_cli)
  add_dependencies(gpu.training lockstep_cli)
  add_test(NAME gpu.conformance
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/conform.sh $<TARGET_FILE:lockstep_cli> $<TARGET_FILE:cudasim>
                   $<IF:$<CONFIG:Release>,simulator,slow>)
  set_tests_properties(gpu.conformance PROPERTIES LABELS gpu TIMEOUT 7200)
endif()

if(TARGET cudasim AND TARGET cuda_port)
  function(lks_hardware_test name)
    add_test(NAME gpu.hardware.${name}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/if-a-gpu.sh $<TARGET_FILE:lockstep_cli> ${ARGN})
    set_tests_properties(gpu.hardware.${name} PROPERTIES
      LABELS gpu SKIP_RETURN_CODE 77 ENVIRONMENT LKS_GPU_PORT=$<TARGET_FILE:cuda_port>)
  endfunction()
  lks_hardware_test(kernels $<TARGET_FILE:gpu.kernels>)
  lks_hardware_test(training $<TARGET_FILE:gpu.training>)
  lks_hardware_test(conformance
    ${CMAKE_CURRENT_SOURCE_DIR}/conform.sh $<TARGET_FILE:lockstep_cli> $<TARGET_FILE:cuda_port> gpu)
  target_compile_definitions(gpu.training PRIVATE HAS_CUDA_PORT)
endif()
