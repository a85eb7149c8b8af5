package proxy

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

const (
	scrapeTimeout = 2 * time.Second
	// maxResponseBytes bounds what is read from an unknown listener. The largest real response is that of k3s,
	// whose /metrics includes the API server's.
	maxResponseBytes = 32 << 20
	lastSyncMetric   = "kubeproxy_sync_proxy_rules_last_timestamp_seconds"
	// queuedMetric exists before the first sync, so it shows which IP families the proxy serves.
	queuedMetric = "kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds"
)

// The format of /configz differs between releases, so it is searched as text.
var (
	revisionPattern   = regexp.MustCompile(regexp.QuoteMeta(api.RevisionDir) + `([a-z0-9.-]{1,128})/`)
	healthPortPattern = regexp.MustCompile(`:` + strconv.Itoa(healthPort) + `"`)
)

// scrape finds out whether the listener is a kube-proxy, and reads its mode, revision and last sync. If
// wantSync is set, the mode is already known and the last sync is always read. An error means no usable
// answer.
func (l *listener) scrape(ctx context.Context, family facts.Family, wantSync bool) error {
	ctx, cancel := context.WithTimeout(ctx, scrapeTimeout)
	defer cancel()
	addr := l.addr

	if addr.Port() == healthPort {
		body, err := fetch(ctx, addr, "/healthz")
		if err != nil {
			return err
		}
		if l.identity = otherProgram; bytes.Contains(body, []byte(`"lastUpdated"`)) {
			l.identity = kubeProxy
		}
		return nil
	}

	process := l.process
	if !wantSync {
		body, err := fetch(ctx, addr, "/proxyMode")
		if err != nil {
			return err
		}
		switch mode := facts.Mode(bytes.TrimSpace(body)); {
		case mode == facts.ModeIPTables || mode == facts.ModeNFTables || mode == facts.ModeIPVS:
			process.mode = mode
		case l.identity == kubeProxy:
			return errors.New("kube-proxy no longer reports its mode")
		default:
			l.identity = otherProgram
			return nil
		}
	}
	if process.managed && l.identity != kubeProxy {
		config, err := fetch(ctx, addr, "/configz")
		if err != nil {
			return err
		}
		if m := revisionPattern.FindSubmatch(config); m != nil {
			process.revision = string(m[1])
		}
		l.holdsHealthPort = healthPortPattern.Match(config)
	}
	l.identity, l.process = kubeProxy, process
	if process.synced() && !wantSync {
		return nil
	}
	return get(ctx, addr, "/metrics", func(metrics io.Reader) error {
		at, err := parseLastSync(metrics, family)
		if at.After(l.process.lastSync) {
			l.process.lastSync = at
		}
		return err
	})
}

// parseLastSync returns the time of the last sync in an IP family, or zero if there was none. A sync in the
// other family does not count, because that family usually has no Services and so syncs at once. If family is
// empty, or the proxy has no metrics for it, a sync in any family counts.
func parseLastSync(metrics io.Reader, family facts.Family) (time.Time, error) {
	var (
		inAny, inFamily time.Time
		reportsFamily   bool
		label           = `ip_family="` + string(family) + `"`
	)
	lines := bufio.NewScanner(metrics)
	for lines.Scan() {
		end := bytes.IndexAny(lines.Bytes(), " {")
		name := lines.Bytes()[:max(end, 0)]
		if string(name) != lastSyncMetric && string(name) != queuedMetric {
			continue
		}
		rest := string(lines.Bytes()[end:])
		ofFamily := strings.Contains(rest, label)
		reportsFamily = reportsFamily || ofFamily
		value, _, _ := strings.Cut(strings.TrimSpace(rest[strings.LastIndexByte(rest, '}')+1:]), " ")
		seconds, err := strconv.ParseFloat(value, 64)
		if string(name) == lastSyncMetric && err == nil && seconds > 0 && seconds < 1e12 {
			at := time.UnixMilli(int64(seconds * 1000))
			if ofFamily {
				inFamily = at
			}
			if at.After(inAny) {
				inAny = at
			}
		}
	}
	if reportsFamily {
		return inFamily, lines.Err()
	}
	return inAny, lines.Err()
}

// fetch returns the start of the response body, whatever the status. It is empty if the listener does not speak HTTP.
func fetch(ctx context.Context, addr netip.AddrPort, path string) (body []byte, err error) {
	err = get(ctx, addr, path, func(r io.Reader) (err error) {
		body, err = io.ReadAll(io.LimitReader(r, 64<<10))
		return err
	})
	return body, err
}

// get makes one request on a new connection. It avoids http.Client, so that no redirect, proxy setting or
// pooled connection can send the request to another server.
func get(ctx context.Context, addr netip.AddrPort, path string, read func(io.Reader) error) error {
	conn, err := dialListener(ctx, addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost"+path, nil)
	if err != nil {
		return err
	}
	req.Close = true
	if err := req.Write(conn); err != nil {
		return err
	}
	answer := bufio.NewReader(io.LimitReader(conn, maxResponseBytes))
	if _, err := answer.Peek(1); err != nil {
		return err
	}
	resp, err := http.ReadResponse(answer, req) //nolint:bodyclose // closing the connection releases the body without draining it
	if err != nil {
		return ctx.Err()
	}
	return read(resp.Body)
}

func dialListener(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	ips := []netip.Addr{addr.Addr()}
	if addr.Addr().IsUnspecified() {
		// A listener on [::] usually accepts IPv4 too, even where IPv6 is disabled.
		ips[0] = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		if addr.Addr().Is6() {
			ips = append(ips, netip.IPv6Loopback())
		}
	}
	var errs []error
	for _, ip := range ips {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(ip, addr.Port()).String())
		if err == nil {
			return conn, nil
		}
		errs = append(errs, err)
	}
	return nil, errors.Join(errs...)
}
