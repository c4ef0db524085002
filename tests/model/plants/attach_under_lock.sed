# An attach takes a lock of the export's before it looks at the importer, and holds it while it maps.
# Expect: deadlock
# Package: model-dma-buf
# Test: with_the_rm_lock_held
s/^    importers: Mutex<IdTable<Attached>>,/& attaching: Mutex<()>,/
s/^            _charge: charge,/& attaching: Mutex::new((), LockClass::Export)?,/
s/let device = importer.device.ok_or/let _attaching = self.attaching.lock(); &/
