#include "framework/meta.h"

#include <gtest/gtest.h>

namespace oarlock {
namespace {

TEST(Shape, CountIsUnknownIfASizeIs) {
  EXPECT_EQ((Shape{2, 3}).count(), 6);
  EXPECT_EQ((Shape{kUnknown, 3}).count(), kUnknown);
  EXPECT_EQ((Shape{kUnknown, 3}).count(1, 2), 3);
}

TEST(Shape, RefusesOverflowAndTooManyAxes) {
  EXPECT_THROW((Shape{int64_t{1} << 40, int64_t{1} << 40}).count(), Error);
  EXPECT_THROW((Shape{1, 1, 1, 1, 1, 1, 1, 1, 1, 1}), Error);
}

TEST(Lod, MustNestAndCoverTheRows) {
  EXPECT_NO_THROW(check_lod({{0, 2}, {0, 1, 4}}, 4));
  EXPECT_THROW(check_lod({{0, 3}, {0, 1, 4}}, 4), Error);
  EXPECT_THROW(check_lod({{0, 3, 2}}, 2), Error);
  EXPECT_THROW(check_lod({{0, 1}}, 2), Error);
  EXPECT_THROW(check_lod({{}}, 0), Error);
}

}  // namespace
}  // namespace oarlock
