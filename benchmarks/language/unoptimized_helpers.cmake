# Included in llama.cpp's project. These libraries parse arguments and templates, and download.
# Nothing that is timed runs in them, and optimizing them would take most of the build's time.
cmake_language(DEFER CALL target_compile_options llama-common PRIVATE -O0)
cmake_language(DEFER CALL target_compile_options cpp-httplib PRIVATE -O0)
