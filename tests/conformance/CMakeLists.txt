# Writes fixtures/suite.json and the case files: `build/tests/conformance/make_cases fixtures`.
file(GLOB generator_sources CONFIGURE_DEPENDS generator/*.c)
add_executable(make_cases ${generator_sources})
target_link_libraries(make_cases PRIVATE lks_internal)
# Its tables leave out the columns that are zero.
target_compile_options(make_cases PRIVATE -Wno-missing-field-initializers)
