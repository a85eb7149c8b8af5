package process

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// The main thread stands for the whole process in /proc, and Go never discards it. Keeping the main goroutine
// on it means that no other goroutine can move it into a namespace.
func init() { runtime.LockOSThread() }

// InNetwork calls f on a thread in the network namespace at path. Goroutines that f starts are not in it.
func InNetwork(path string, f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := join(path, unix.CLONE_NEWNET)
		if err == nil {
			err = f()
		}
		result <- err
	}()
	return <-result
}

// Unshare has cmd start in new network, mount, PID, UTS and IPC namespaces, with no mount shared with its parent.
func Unshare(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		Unshareflags: unix.CLONE_NEWNS, // Go makes every mount private only if the flag is in Unshareflags
	}
}

func bindLifetime(cmd *exec.Cmd, pidNamespace string) error {
	if pidNamespace != "" {
		return join(pidNamespace, unix.CLONE_NEWPID)
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	return nil
}

func join(path string, kind int) error {
	namespace, err := os.Open(path)
	if err != nil {
		return err
	}
	defer namespace.Close()
	if err := unix.Setns(int(namespace.Fd()), kind); err != nil {
		return fmt.Errorf("join %s: %w", path, err)
	}
	return nil
}
