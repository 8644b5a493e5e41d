// Keeps a fork and the end of the process apart from predictions on other threads. A child forked in the middle of one
// could inherit a lock that nobody will release, and at exit the libraries under it tear down what it is using.
#pragma once

namespace oarlock::inference {

// While any thread holds one, `fork` waits. A thread may hold only one.
class RunPermit {
 public:
  RunPermit();
  ~RunPermit();
  RunPermit(const RunPermit&) = delete;
  RunPermit& operator=(const RunPermit&) = delete;
};

// For the end of the process: waits up to a minute for the permits that are held, and gives out no more.
void stop_predictions();

}  // namespace oarlock::inference
