# A project of its own, which finds an installed Tegula. See docs/c-api.md.
cmake_minimum_required(VERSION 3.16)
project(Embed LANGUAGES C)

find_package(Tegula 0.1 REQUIRED)

add_executable(embed embed.c)
target_link_libraries(embed PRIVATE Tegula::shared)

add_executable(embed-static embed.c)
target_link_libraries(embed-static PRIVATE Tegula::static)

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE Tegula::shared)
