package datadir

import "strconv"

// confirmedName is the file aside that names the last generation which the other members have confirmed.
const confirmedName = "confirmed"

// Unconfirmed returns the generation of the state in use, if a snapshot or a repair brought it and Confirm has not been
// told of it. Otherwise it returns zero.
func (s *Dir) Unconfirmed() (generation uint64) {
	if generation = s.state().generation; generation == firstGeneration || generation == s.confirmed.Load() {
		return 0
	}
	return generation
}

// Confirm records that a generation has been found equal to the other members' states.
func (s *Dir) Confirm(generation uint64) error {
	s.confirmed.Store(generation)
	return s.SaveAside(confirmedName, strconv.AppendUint(nil, generation, 10))
}

// loadConfirmed passes over a record that cannot be read: the state is then confirmed again.
func (s *Dir) loadConfirmed() {
	data, _ := s.LoadAside(confirmedName)
	generation, _ := strconv.ParseUint(string(data), 10, 64)
	s.confirmed.Store(generation)
}
