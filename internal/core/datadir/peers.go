package datadir

// OtherPeerURLs returns the other members' peer URLs from a stopped member's state, and changes no file. It serves
// a repair, for which the state may well be unreadable: then it returns none.
func OtherPeerURLs(opts Options) (urls []string) {
	d, err := openDirectory(opts, true)
	if err != nil {
		return nil
	}
	defer d.lock.Close()
	log, err := d.openLog()
	if err != nil {
		return nil
	}
	defer log.Close()
	l, err := d.load(log.Generation(), true)
	if err != nil {
		return nil
	}
	defer l.close()
	view := l.machine.View()
	defer view.Release()
	for _, m := range view.Cluster().Members() {
		if m.ID != d.id.MemberID {
			urls = append(urls, m.PeerURLs...)
		}
	}
	return urls
}

// LogEnd returns a stopped member's identity, and where its log ends. It changes no file.
func LogEnd(opts Options) (Identity, uint64, error) {
	d, err := openDirectory(opts, true)
	if err != nil {
		return Identity{}, 0, err
	}
	defer d.lock.Close()
	log, err := d.openLog()
	if err != nil {
		return Identity{}, 0, err
	}
	defer log.Close()
	_, last := log.Bounds()
	return d.id, last.Index, nil
}
