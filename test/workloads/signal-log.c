// Prints "ready PID", then the name of each signal that it gets, and exits with 7 after SIGUSR2.
// On SIGTSTP it tidies up slowly and then stops, as an editor does.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void log_signal(int number) {
  if (number == SIGTSTP) usleep(100000);
  dprintf(1, "%s\n", sigabbrev_np(number));
  if (number == SIGUSR2) _exit(7);
  if (number == SIGTSTP) raise(SIGSTOP);
}

int main(void) {
  int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT};
  struct sigaction action = {.sa_handler = log_signal};
  sigfillset(&action.sa_mask);
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) sigaction(numbers[i], &action, NULL);
  dprintf(1, "ready %d\n", getpid());
  for (;;) pause();
}
