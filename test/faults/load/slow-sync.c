// With LD_PRELOAD, this makes each sync take SLOW_SYNC_MS longer while the file named by SLOW_SYNC_WHILE exists.
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int file) {
  struct timespec left = {0, atol(getenv("SLOW_SYNC_MS")) * 1000000};
  // PostgreSQL's timers send signals, which cut a sleep short but not a real sync.
  if (access(getenv("SLOW_SYNC_WHILE"), F_OK) == 0)
    while (nanosleep(&left, &left) != 0) {}
  return syscall(call, file);
}

int fsync(int file) { return slowly(SYS_fsync, file); }
int fdatasync(int file) { return slowly(SYS_fdatasync, file); }
