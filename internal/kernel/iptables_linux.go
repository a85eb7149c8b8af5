package kernel

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/api/facts"
)

// family holds an IP family's names and constants in iptables, nft, /proc, netlink and the socket API.
type family struct {
	command, nftName, tableNames string
	netfilter                    byte
	domain, level                int
}

var families = [...]family{
	{"iptables", "ip", "/proc/net/ip_tables_names", unix.NFPROTO_IPV4, unix.AF_INET, unix.IPPROTO_IP},
	{"ip6tables", "ip6", "/proc/net/ip6_tables_names", unix.NFPROTO_IPV6, unix.AF_INET6, unix.IPPROTO_IPV6},
}

func (f family) program(d facts.Dataplane) string { return f.command + "-" + string(d.Backend) }

// hasLegacyTable must be called before any other use of a legacy table, because using a missing table creates it.
func (f family) hasLegacyTable(table string) (bool, error) {
	names, err := os.ReadFile(f.tableNames)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return slices.Contains(strings.Fields(string(names)), table), err
}

func findProgram(program string) (string, error) {
	for _, candidate := range []string{program, "/usr/sbin/" + program, "/sbin/" + program} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed", program)
}

// run runs a program, and includes its stderr in the error.
func run(ctx context.Context, stdin io.Reader, stdout io.Writer, program string, args ...string) error {
	path, err := findProgram(program)
	if err != nil {
		return err
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, &stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}

// errIncompatible means that a table of iptables-nft holds a rule that iptables cannot express.
var errIncompatible = errors.New("iptables cannot read the table, because another program has put a native nftables rule in it")

// save streams the output of iptables-save to visit, because a large table does not fit in the agent's memory.
// Unlike iptables --list, it does not take the xtables lock.
func save(ctx context.Context, program, table string, visit func(line string), flags ...string) error {
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(run(ctx, nil, writer, program+"-save", append(flags, "-t", table)...)) }()
	lines := bufio.NewScanner(reader)
	for lines.Scan() {
		// For such a table iptables-nft-save prints only this comment, and exits with 0.
		if strings.HasPrefix(lines.Text(), "# Table `"+table+"' is incompatible") {
			return errIncompatible
		}
		visit(lines.Text())
	}
	return lines.Err()
}
