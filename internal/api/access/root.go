package access

// ForRoot reports whether a call that is denied permission would have needed the root role.
func (r Rule) ForRoot() bool { return r.need == needRoot || r.need == needRootToChange }
