# C firmware that links two emitted models. compile/check sets MODELS to the folder that holds them.
cmake_minimum_required(VERSION 3.17)
project(firmware C)

add_subdirectory("${MODELS}/keywords" keywords)
add_subdirectory("${MODELS}/recurrent" recurrent)

add_executable(firmware main.c)
target_compile_options(firmware PRIVATE -std=c99 -ffreestanding -Os -Wall -Wextra -Wpedantic -Werror)
target_link_options(firmware PRIVATE -nostdlib -Wl,--gc-sections,-z,noexecstack -T "${CMAKE_CURRENT_SOURCE_DIR}/board.ld")
target_link_libraries(firmware PRIVATE keywords recurrent)
