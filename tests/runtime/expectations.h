// Small aids for tests of functions that return a Status or a Result.
#pragma once

#include "runtime/base/tensor_type.h"

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <gtest/gtest.h>
#include <iterator>

namespace tegula::runtime {

inline testing::AssertionResult succeeds(const Status &status) {
  return testing::AssertionResult(status.ok()) << status.message();
}

inline testing::AssertionResult fails(const Status &status, std::string_view saying,
                                      StatusCode code = StatusCode::BadInput) {
  bool isRight = status.code() == code && status.message().find(saying) != std::string::npos;
  return testing::AssertionResult(isRight)
         << "code " << status.exitCode() << ", message '" << status.message() << "'";
}

template <typename T>
testing::AssertionResult fails(const Result<T> &result, std::string_view saying,
                               StatusCode code = StatusCode::BadInput) {
  return fails(result.status(), saying, code);
}

/// For a step that the rest of a test cannot do without.
template <typename T>
T valueOf(Result<T> result) {
  if (!result.ok()) {
    ADD_FAILURE() << result.status().message();
    std::abort();
  }
  return std::move(*result);
}

template <typename T>
std::vector<T> elementsOf(Bytes bytes) {
  std::vector<T> elements(bytes.size() / sizeof(T));
  if (!bytes.empty())
    std::memcpy(elements.data(), bytes.data(), bytes.size());
  return elements;
}

template <typename T>
TensorView viewOf(ElementType element, const std::vector<int64_t> &shape,
                  const std::vector<T> &elements) {
  return {element, shape, reinterpret_cast<const std::byte *>(elements.data())};
}

/// Gives each test an empty folder.
class FolderTest : public testing::Test {
protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  [[nodiscard]] std::string path(const std::string &name) const { return folder_ + "/" + name; }

  std::string write(const std::string &name, std::string_view content) {
    std::filesystem::create_directories(std::filesystem::path(path(name)).parent_path());
    std::ofstream(path(name)) << content;
    return path(name);
  }

  [[nodiscard]] std::string read(const std::string &name) const {
    std::ifstream file(path(name));
    return {std::istreambuf_iterator<char>(file), {}};
  }

  [[nodiscard]] int64_t fileCount() const {
    return std::distance(std::filesystem::directory_iterator(folder_), {});
  }

private:
  std::string folder_ = testing::TempDir() + "tegula-XXXXXX";
};

} // namespace tegula::runtime
