tilewright_tests(gpu tilewright_worker tilewright_tuner)
add_dependencies(gpu_tests emulator tilewright-worker)
target_compile_definitions(gpu_tests PRIVATE "TILEWRIGHT_EMULATOR=\"$<TARGET_FILE:emulator>\"")

# The tests that are small enough run on the emulator too, which needs no GPU.
function(emulated_test name architecture filter)
  add_test(NAME Emulated.${name}.sm_${architecture} COMMAND gpu_tests "--gtest_filter=${filter}")
  set_property(TEST Emulated.${name}.sm_${architecture} PROPERTY ENVIRONMENT
    "TILEWRIGHT_EMULATE=${architecture}" "XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache"
    OMP_NUM_THREADS=1)
endfunction()
set(large "*.OffsetsPast*:*.DecodeRepeats*")
foreach(architecture 80 89 90 120)
  emulated_test(Exact ${architecture} "*/exact:EveryTemplate.*-${large}")
  emulated_test(Backward ${architecture} "Backward.*-*.EveryConfig*:*.Large*")
  emulated_test(Serving ${architecture} "Serving.*-*.EveryConfig*:*.Large*")
  emulated_test(Rotary ${architecture} "Rotary.*:FusedNorm.*-*.EveryConfig*")
endforeach()
# For a card that it has never heard of, NVRTC makes PTX of the check's own kernels too.
emulated_test(FirstUse 200 "FirstUse.*-*.EveryClass*")
emulated_test(Density 90 "Density.*")
emulated_test(Density 80 "Density.Meets*:Density.EveryClass*")
emulated_test(Broken 90 "Emulator/*")
emulated_test(Relaxed 90 "*/relaxed-${large}")
emulated_test(Int8 90 "*/int8")
emulated_test(Int8Fp8 90 "*/int8_fp8")
emulated_test(EightBit 89 "*.Random*/int8*")
