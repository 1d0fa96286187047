//! A program with file capabilities or a set-user-id bit can be started by anyone, with any variables. So its child
//! gives up what the file granted before it loads the library that those name.

use std::io;

/// The kernel's `cap_user_header_t` of version 3, for this process.
const HEADER: [u32; 2] = [0x2008_0522, 0];

/// It must be called while the process has one thread.
pub(super) fn give_up() -> io::Result<()> {
    let checked = |result: libc::c_long| if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    let mut header = HEADER;
    let mut capabilities = [0u32; 6];
    let none = [0u32; 6];
    // SAFETY: the only pointers are to live locals, of the sizes that version 3 has.
    unsafe {
        if libc::getauxval(libc::AT_SECURE) == 0 {
            return Ok(());
        }
        let user = libc::getuid();
        let group = libc::getgid();
        checked(libc::syscall(libc::SYS_capget, header.as_mut_ptr(), capabilities.as_mut_ptr()))?;
        if (user, group, capabilities) == (libc::geteuid(), libc::getegid(), none) {
            return Err(io::Error::other("a security module gave it rights that it cannot give up"));
        }
        checked(libc::setresgid(group, group, group).into())?;
        checked(libc::setresuid(user, user, user).into())?;
        checked(libc::syscall(libc::SYS_capset, header.as_mut_ptr(), none.as_ptr()))
    }
}
