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
	// maxAnswer bounds what a stranger can make us read. k3s, whose /metrics
	// holds the API server's too, comes closest.
	maxResponseBytes = 32 << 20
	lastSyncMetric   = "kubeproxy_sync_proxy_rules_last_timestamp_seconds"
	// queuedMetric is there from the start, for each IP family that the proxy serves.
	queuedMetric = "kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds"
)

// /configz has changed shape between releases, so only its values are searched.
var (
	revisionPattern   = regexp.MustCompile(regexp.QuoteMeta(api.RevisionDir) + `([a-z0-9.-]{1,128})/`)
	healthPortPattern = regexp.MustCompile(`:` + strconv.Itoa(healthPort) + `"`)
)

// ask finds out what the peer is. An error means that it did not answer.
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
			return errors.New("kube-proxy no longer tells its mode")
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

// parseLastSync returns the last sync in an IP family, or zero if there was none. The
// other family proves nothing: it mostly has no Services, and so syncs at once. Any
// sync counts if the family is empty, or if the proxy does not report on it.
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

// fetch returns the start of a page, whatever its status. It is empty if the
// listener speaks something other than HTTP.
func fetch(ctx context.Context, addr netip.AddrPort, path string) (body []byte, err error) {
	err = get(ctx, addr, path, func(r io.Reader) (err error) {
		body, err = io.ReadAll(io.LimitReader(r, 64<<10))
		return err
	})
	return body, err
}

// get makes one request on a connection of its own, so that no redirect, proxy
// setting or idle connection can lead to anyone but this listener.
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
	resp, err := http.ReadResponse(answer, req) //nolint:bodyclose // closing the connection does, without draining it
	if err != nil {
		return ctx.Err()
	}
	return read(resp.Body)
}

func dialListener(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	ips := []netip.Addr{addr.Addr()}
	if addr.Addr().IsUnspecified() {
		// A listener on [::] mostly takes IPv4 too, even where IPv6 is switched off.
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
