#include "distributed/metrics.h"

namespace oarlock {

std::string metric_heading(const char* name, const char* type, const char* help) {
  return fmt::format("# HELP oarlock_{0} {1}\n# TYPE oarlock_{0} {2}\n", name, help, type);
}

void Histogram::add(double value) {
  size_t bucket = 0;
  for (double bound = first_; bucket + 1 < counts_.size() && value > bound; bound *= 4) ++bucket;
  ++counts_[bucket];
  sum_ += value;
}

std::string Histogram::text(const char* name, const char* help) const {
  std::string text = metric_heading(name, "histogram", help);
  int64_t total = 0;
  double bound = first_;
  for (size_t bucket = 0; bucket < counts_.size(); ++bucket, bound *= 4) {
    total += counts_[bucket];
    const std::string label = bucket + 1 < counts_.size() ? fmt::format("{:g}", bound) : "+Inf";
    text += fmt::format("oarlock_{}_bucket{{le=\"{}\"}} {}\n", name, label, total);
  }
  return text + fmt::format("oarlock_{0}_sum {1}\noarlock_{0}_count {2}\n", name, sum_.load(), total);
}

std::string ServerMetrics::text(int trainers_present, int trainers_finished) const {
  std::string text =
      single_metric("trainers_present", "gauge", "Trainers that have joined and are alive.", trainers_present) +
      single_metric("trainers_finished", "gauge", "Trainers that are done.", trainers_finished) +
      single_metric("model_bytes", "gauge", "This server's share of the model.", model_bytes.load()) +
      single_metric("table_rows", "gauge", "Rows that this server holds of hash tables.", table_rows.load()) +
      single_metric("updates_total", "counter", "Runs of the optimizer.", updates.load()) +
      single_metric("dropped_pushes_total", "counter", "Pushes computed before a load.", dropped_pushes.load()) +
      single_metric("pulled_rows_total", "counter", "Table rows sent to trainers.", pulled_rows.load()) +
      single_metric("pushed_rows_total", "counter", "Rows of sparse gradients received.", pushed_rows.load()) +
      single_metric("received_bytes_total", "counter", "Bytes of requests.", received_bytes.load()) +
      single_metric("sent_bytes_total", "counter", "Bytes of replies.", sent_bytes.load()) +
      pull_seconds.text("pull_seconds", "Time spent on a pull.") +
      update_seconds.text("update_seconds", "Time spent on an update.") +
      staleness.text("staleness_updates", "Updates between the start of an async step and its own.");
  if (const Clock::time_point saved = saved_at; saved != Clock::time_point()) {
    text += single_metric("checkpoint_age_seconds", "gauge", "Time since the last checkpoint.",
                          Seconds(Clock::now() - saved).count());
  }
  return text;
}

}  // namespace oarlock
