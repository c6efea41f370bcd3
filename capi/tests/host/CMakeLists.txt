cmake_minimum_required(VERSION 3.20)
project(host C CXX)

add_subdirectory(../.. demitasse)

add_compile_options(-g -Wall -Wextra -Wpedantic -Werror)
set(CMAKE_C_STANDARD 11)

add_executable(host main.c ../network.c training.c misuse.c operations.c gradients.c outside.c files.c plans.c windows.c
    audio.c store.c ../flash.c)
target_link_libraries(host demitasse::shared m pthread)

add_executable(from_cpp from_cpp.cpp)
target_link_libraries(from_cpp demitasse::shared)

# The program in the manual, cut out of it.
set(page ${CMAKE_CURRENT_SOURCE_DIR}/../../../docs/c-api.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
file(READ ${page} text)
string(REGEX MATCH "```c\n([^`]*)```" text "${text}")
file(CONFIGURE OUTPUT manual.c CONTENT "${CMAKE_MATCH_1}" @ONLY)
add_executable(manual ${CMAKE_CURRENT_BINARY_DIR}/manual.c)
target_link_libraries(manual demitasse::static)
