/* sandbox CALL ERRNO PROGRAM... runs a program for which one system call does nothing, and fails
 * with that errno. With 0, it returns 0. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static unsigned call_named(const char *name) {
  enum { CLOSE_RANGE = 436 }; /* on every architecture; older headers lack it */
  if (!strcmp(name, "setsid")) return SYS_setsid;
  return strcmp(name, "signalfd4") == 0 ? SYS_signalfd4 : CLOSE_RANGE;
}

int main(int count, char **words) {
  if (count < 4) return 2;
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call_named(words[1]), 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (unsigned)strtoul(words[2], NULL, 10)),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
    return 1;
  execvp(words[3], words + 3);
  return 1;
}
