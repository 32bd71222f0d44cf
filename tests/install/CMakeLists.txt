# Lockstep as others get it. The builds with sanitizers or counters leave out the label "scripts".
foreach(name headers exports prefix deb subproject)
  add_test(NAME install.${name}
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.sh ${PROJECT_BINARY_DIR})
  set(environment LIBDIR=${CMAKE_INSTALL_LIBDIR} RELEASE=${PROJECT_VERSION}
    HAS_CUDA=$<TARGET_EXISTS:cuda_port> HAS_MPI=$<TARGET_EXISTS:mpi_transport>)
  set_tests_properties(install.${name} PROPERTIES
    LABELS "install;scripts" SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
endforeach()
