package keyring

import "github.com/quoinkv/quoin/internal/disk/pebblestore"

// Found writes the keyring of a state that is encrypted from its first row. Members build that state apart and must
// get equal rows, so the data key is not random: it is derived from the file's first key and from seed, which need be
// no secret. The key has no time of creation.
//
// Equal seeds give two clusters one data key. That is safe, since a nonce repeats only with the whole of its input: all
// that shows is which rows the two have in common.
func Found(w pebblestore.Writer, file *KeyFile, seed []byte) (*State, error) {
	if file == nil {
		return nil, ErrWrongKey
	}
	wrapped, err := file.Wrap(derive(file.founding, "seed "+string(seed)))
	if err != nil {
		return nil, err
	}
	s := &State{file: file, holders: map[uint64]Holder{}}
	key, err := s.unwrap(1, wrapped, 0)
	if err != nil {
		return nil, err
	}
	s.keys = []Key{key}
	edit{s, w}.writeKey(key)
	return s, nil
}
