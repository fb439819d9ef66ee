tilewright_tests(worker tilewright_worker)
target_link_libraries(worker_tests PRIVATE fake_driver tilewright_formats)
# An RPATH, unlike a RUNPATH, comes before a real driver on LD_LIBRARY_PATH.
target_link_options(worker_tests PRIVATE LINKER:--disable-new-dtags)
