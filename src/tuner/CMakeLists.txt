tilewright_layer(tuner USES runtime EXCLUDE compiler_main.cpp)
# Its loops are long runs of multiply-adds, which GCC vectorises only at this level.
set_source_files_properties(surrogate.cpp PROPERTIES COMPILE_OPTIONS -O3)

add_executable(tilewright-compiler compiler_main.cpp)
target_link_libraries(tilewright-compiler PRIVATE tilewright_tuner)
# Whoever builds the worker means to tune, which takes both.
add_dependencies(tilewright-worker tilewright-compiler)
