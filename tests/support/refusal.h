#pragma once

#include <gmock/gmock.h>

#include "core/error.h"

// Expects an Error whose message holds `text`.
#define EXPECT_REFUSAL(statement, text)   \
  EXPECT_THAT([&] { (void)(statement); }, \
              ::testing::ThrowsMessage<::tilewright::Error>(::testing::HasSubstr(text)))
