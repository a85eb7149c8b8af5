package programs

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
)

// CoreDNSVersion is the release that conda-forge has, so that both ways to get it give the same program.
const CoreDNSVersion = "1.8.4"

// CoreDNS returns the path of the CoreDNS program.
func (s Set) CoreDNS() string {
	return filepath.Join(s.cache, "coredns-"+CoreDNSVersion, "bin", "coredns")
}

// RequireCoreDNS reports whether CoreDNS is missing.
func (s Set) RequireCoreDNS() error {
	if !runnable(s.CoreDNS()) {
		return fmt.Errorf("%s is missing: run `make tools`", s.CoreDNS())
	}
	return nil
}

// FetchCoreDNS puts CoreDNS in the cache unless it is there: from conda-forge if it can, and else from source.
func (s Set) FetchCoreDNS(ctx context.Context, progress io.Writer) error {
	if runnable(s.CoreDNS()) {
		return nil
	}
	prefix := filepath.Dir(filepath.Dir(s.CoreDNS()))
	if conda := findConda(); conda != "" {
		fmt.Fprintf(progress, "Installing CoreDNS %s from conda-forge into %s\n", CoreDNSVersion, prefix)
		err := installFromConda(ctx, conda, prefix, "coredns="+CoreDNSVersion)
		if err == nil || ctx.Err() != nil {
			return err
		}
		fmt.Fprintln(progress, err)
	}
	fmt.Fprintf(progress, "Building %s (once; a few minutes)\n", s.CoreDNS())
	return publish(prefix, func(dir string) error {
		// The x/net of that release links to names in package syscall that Go has since closed off.
		return goInstall(ctx, filepath.Join(dir, "bin"), false, "-ldflags=-s -checklinkname=0", "github.com/coredns/coredns@v"+CoreDNSVersion)
	})
}
