#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

namespace cli {

/// An amount that all requests draw on, such as the places in a queue. Any thread may use it.
class Quota {
 public:
  explicit Quota(size_t size) : left_(size) {}

  /// What one request holds. Its end gives that back.
  class Share {
   public:
    explicit Share(Quota& quota) : quota_(&quota) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { give_back(); }

    /// Takes all of `amount`, or nothing.
    bool take(size_t amount) {
      for (size_t left = quota_->left_; left >= amount;) {
        if (!quota_->left_.compare_exchange_weak(left, left - amount)) continue;
        held_ += amount;
        return true;
      }
      return false;
    }
    void give_back() { quota_->left_ += std::exchange(held_, 0); }

   private:
    Quota* quota_;
    size_t held_ = 0;
  };

 private:
  std::atomic<size_t> left_;
};

}  // namespace cli
