/* Linked into the static binary. Its glibc would otherwise load the host's NSS modules, such as
 * myhostname or sss, which were built for another glibc. These two sources are built in. */
#include <nss.h>

__attribute__((constructor)) static void use_built_in_sources(void) {
  __nss_configure_lookup("hosts", "files dns");
  __nss_configure_lookup("passwd", "files");
}
