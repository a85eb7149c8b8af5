package footprint

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Remove removes the links, routes and rules of the caller's network namespace, and the files under root.
func Remove(root string) error {
	// The config goes first, so that no new pod gets a network that is being removed.
	errs := []error{os.RemoveAll(filepath.Join(root, ConfigFile))}
	for _, name := range []string{HubLink, LANLink} {
		link, err := netlink.LinkByName(name)
		if err == nil {
			err = netlink.LinkDel(link)
		}
		if !errors.As(err, &netlink.LinkNotFoundError{}) {
			errs = append(errs, err)
		}
	}
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Protocol: RouteProtocol, Type: unix.RTN_UNREACHABLE}, netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TYPE)
	for _, route := range routes {
		errs = append(errs, netlink.RouteDel(&route))
	}
	for _, name := range Plugins {
		errs = append(errs, os.RemoveAll(filepath.Join(root, PluginDir, PluginPrefix+name)))
	}
	return errors.Join(append(errs, err, removeTable(), empty(filepath.Join(root, RunDir)))...)
}

func removeTable() error {
	conn, table := &nftables.Conn{}, &nftables.Table{Family: nftables.TableFamilyIPv4, Name: Table}
	if _, err := conn.ListTableOfFamily(table.Name, table.Family); err != nil {
		return nil // there is no such table, or no nftables
	}
	conn.DelTable(table)
	return conn.Flush()
}

// empty leaves the folder itself, which in the daemon's pod is a mount point.
func empty(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	return err
}
