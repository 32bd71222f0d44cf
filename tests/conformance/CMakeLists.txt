# Writes fixtures/suite.json and the case files: `build/tests/conformance/make_cases fixtures`.
file(GLOB generator_sources CONFIGURE_DEPENDS generator/*.c)
add_executable(make_cases ${generator_sources})
target_link_libraries(make_cases PRIVATE lks_internal)
target_compile_definitions(make_cases PRIVATE
  DRAWN_ROWS="${CMAKE_CURRENT_SOURCE_DIR}/generator/drawn.txt")
# Its tables leave out the columns that are zero.
target_compile_options(make_cases PRIVATE -Wno-missing-field-initializers)

# Builds that are slowed by counters or sanitizers run the quick suite.
if(CMAKE_BUILD_TYPE STREQUAL "Release")
  lockstep_add_conformance_tests(conformance PORT cpu)
  add_test(NAME conformance.generator
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/test_generator.sh $<TARGET_FILE:make_cases>)
  add_test(NAME conformance.installed
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/test_installed.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(conformance.generator conformance.installed PROPERTIES LABELS conformance)
else()
  lockstep_add_conformance_tests(conformance PORT cpu QUICK ARGUMENTS --max-cost 0)
endif()

add_dependencies(conform.reports lockstep_cli sample sample_fast)
