package wg

import (
	"errors"
	"fmt"
	"log/slog"
	"net"

	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/ipc"
	"golang.zx2c4.com/wireguard/tun"
)

// userspace is wireguard-go on one TUN device, with the socket through which wgctrl configures it.
type userspace struct {
	device  *device.Device
	control net.Listener
}

// serve attaches to the TUN device of this name, and makes it if need be.
func serve(name string, log *slog.Logger) (*userspace, error) {
	link, err := tun.CreateTUN(name, MTU)
	if err != nil {
		return nil, fmt.Errorf("the kernel has no WireGuard, and wireguard-go cannot start: %w", err)
	}
	control, err := listen(name)
	if err == nil {
		err = persist(link)
	}
	if err != nil {
		return nil, errors.Join(err, link.Close())
	}
	logger := &device.Logger{Verbosef: device.DiscardLogf, Errorf: func(format string, args ...any) {
		log.Debug(fmt.Sprintf(format, args...), "device", name) // each packet for an offline peer is an error
	}}
	u := &userspace{device.NewDevice(link, conn.NewDefaultBind(), logger), control}
	go func() {
		for client, err := control.Accept(); err == nil; client, err = control.Accept() {
			go u.device.IpcHandle(client)
		}
	}()
	// A device that was already up sends no event.
	if err := u.device.Up(); err != nil {
		u.stop()
		return nil, err
	}
	return u, nil
}

func listen(name string) (net.Listener, error) {
	socket, err := ipc.UAPIOpen(name)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return ipc.UAPIListen(name, socket)
}

// persist makes the device outlive this process.
func persist(link tun.Device) error {
	raw, err := link.File().SyscallConn()
	if err != nil {
		return err
	}
	var ioctlErr error
	err = raw.Control(func(fd uintptr) { ioctlErr = unix.IoctlSetInt(int(fd), unix.TUNSETPERSIST, 1) })
	return errors.Join(err, ioctlErr)
}

// runs reports whether u, which may be nil, still serves its device.
func (u *userspace) runs() bool {
	if u == nil {
		return false
	}
	select {
	case <-u.device.Wait():
		return false
	default:
		return true
	}
}

func (u *userspace) stop() {
	u.control.Close()
	u.device.Close()
}
