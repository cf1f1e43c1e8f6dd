/* What happens before the first run. */
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "init.h"

void drop_privileges(void) {
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
        if (prctl(PR_CAPBSET_READ, capability) && prctl(PR_CAPBSET_DROP, capability) < 0)
            die("dropping a capability");
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    /* With an empty bounding set, no program that we execute gets what we keep. */
    struct __user_cap_data_struct kept[2] = {0};
    if (helps_nesting) kept[0].permitted = kept[0].effective = 1U << CAP_SETFCAP;
    if (syscall(SYS_capset, &header, kept) < 0) die("dropping capabilities");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0) die("forbidding new privileges");
    /* The agent has our user id. This keeps it out of our memory and descriptors. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0) die("closing the init to the agent");
}
