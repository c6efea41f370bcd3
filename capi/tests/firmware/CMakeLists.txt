cmake_minimum_required(VERSION 3.20)
project(firmware C)

add_subdirectory(../.. demitasse)

add_compile_options(-std=c99 -Os -Wall -Wextra -Werror -ffunction-sections)
add_link_options(-nostdlib -T${CMAKE_CURRENT_SOURCE_DIR}/mps2.ld)
link_libraries(demitasse::static)

add_executable(train train.c board.c ../network.c)
add_executable(look_up look_up.c board.c)
add_executable(listen listen.c board.c)
add_executable(store store.c board.c ../network.c ../flash.c)

# PLAN_FOLDER holds plan.h, which make_plan.c prints on the host.
add_executable(planned planned.c board.c ../network.c)
target_include_directories(planned PRIVATE ${PLAN_FOLDER})

# The first image with every call of the header kept, to show that none needs a C library.
add_executable(everything train.c board.c ../network.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../../include/demitasse.h)
file(STRINGS ../../include/demitasse.h declarations REGEX "^[a-z][a-z_ ]* \\**dmt_[a-z0-9_]*\\(")
string(REGEX MATCHALL "dmt_[a-z0-9_]*\\(" calls "${declarations}")
string(REGEX REPLACE "(dmt_[a-z0-9_]*)\\(" "LINKER:--require-defined=\\1" required "${calls}")
target_link_options(everything PRIVATE ${required})
