package lab

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/mooring-dev/mooring/test/expect"
)

const systemdProgram = "/lib/systemd/systemd"

// baseUnits are the least that a service with default dependencies and a journal needs.
var baseUnits = map[string]string{
	"multi-user.target":     "[Unit]\nRequires=basic.target\nAfter=basic.target\n",
	"basic.target":          "[Unit]\nRequires=sysinit.target\nAfter=sysinit.target\n",
	"sysinit.target":        "[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\nAfter=systemd-journald.service\n",
	"network-online.target": "[Unit]\n",
	"systemd-journald.socket": `[Unit]
DefaultDependencies=no
[Socket]
ListenStream=/run/systemd/journal/stdout
ListenDatagram=/run/systemd/journal/socket
PassCredentials=yes
`,
	"systemd-journald.service": `[Unit]
DefaultDependencies=no
Requires=systemd-journald.socket
After=systemd-journald.socket
[Service]
Type=notify
ExecStart=/lib/systemd/systemd-journald
StandardOutput=null
`,
	// journald must not read the kernel's log or switch on auditing, because both belong to the machine.
	"../journald.conf": "[Journal]\nReadKMsg=no\nAudit=\nStorage=volatile\n",
}

func (h *Host) writeUnits() error {
	if _, err := os.Stat(systemdProgram); err != nil {
		return fmt.Errorf("systemd is %w: run `make packages`", expect.ErrUnavailable)
	}
	dir := filepath.Join(h.dir, "root/etc/systemd/system")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for name, unit := range baseUnits {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(unit), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// RemoveRuntime takes the machine's containerd, runc and kubelet out of the host's view of /usr,
// so that it looks like a newly installed server.
func (h *Host) RemoveRuntime(ctx context.Context) error {
	_, err := h.Run(ctx, "bash", "-c", "rm -f /usr/{,local/}{,s}bin/{containerd*,ctr,runc,kubelet}")
	return err
}
