# Real processes under Open MPI's mpirun, on this machine alone.
if(NOT TARGET mpi_transport)
  return()
endif()
find_package(MPI 3 QUIET COMPONENTS C)
if(NOT MPIEXEC_EXECUTABLE OR NOT MPI_C_LIBRARIES MATCHES "openmpi")
  message(STATUS "No tests of MPI: they need Open MPI's mpirun")
  return()
endif()

add_executable(own_mpi own_mpi.c)
target_link_libraries(own_mpi PRIVATE lockstep lks_warnings MPI::MPI_C Threads::Threads)

add_library(crashing_port MODULE crashing_port.c)
target_link_libraries(crashing_port PRIVATE lks_cpu)

add_library(lks_test_mpi STATIC launch.c)
target_include_directories(lks_test_mpi PUBLIC ../unit)
target_link_libraries(lks_test_mpi PUBLIC lks_test_cli)
target_compile_definitions(lks_test_mpi PUBLIC
  MPIEXEC="${MPIEXEC_EXECUTABLE}" OWN_MPI="$<TARGET_FILE:own_mpi>"
  CMAKE="${CMAKE_COMMAND}" FAULTY_PORT="$<TARGET_FILE:faulty>"
  CRASHING_PORT="$<TARGET_FILE:crashing_port>"
  SIMULATED_PORT="${PROJECT_BINARY_DIR}/ports/cudasim.so")
if(CMAKE_C_FLAGS MATCHES "-fsanitize=")
  set_source_files_properties(launch.c PROPERTIES COMPILE_DEFINITIONS SANITIZED)
endif()
file(GLOB sources CONFIGURE_DEPENDS test_*.c)
if(NOT TARGET cudasim)
  list(FILTER sources EXCLUDE REGEX "/test_cuda.c$")
endif()
foreach(source IN LISTS sources)
  string(REGEX REPLACE ".*/test_([^/]*)\\.c$" "mpi.\\1" name ${source})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE lks_test_mpi)
  add_dependencies(${name} lockstep_cli own_mpi sample faulty crashing_port)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS mpi)
endforeach()
if(TARGET cudasim)
  add_dependencies(mpi.cuda cudasim)
endif()
