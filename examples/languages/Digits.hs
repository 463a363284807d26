-- | Classifies handwritten digits on an urgent stream. A callback fills the MVar that is waited for.
-- Build it with -threaded, since Headrace calls back on its own threads, and run it in the
-- project's folder.
module Main (main) where

import Control.Concurrent.MVar (MVar, newEmptyMVar, putMVar, takeMVar)
import Control.Exception (bracket, finally, onException)
import Control.Monad (void)
import Control.Monad.IO.Class (liftIO)
import Control.Monad.Trans.Cont (ContT (..), evalContT)
import Foreign hiding (void)
import Foreign.C

type Handle = Ptr ()
type Status = Ptr ()
type Callback = StablePtr (MVar (Maybe String)) -> Status -> IO ()

foreign import ccall hr_release :: Handle -> IO CInt
foreign import ccall hr_status_message :: Status -> IO CString
foreign import ccall hr_context_create :: CString -> Ptr () -> Ptr Handle -> IO Status
foreign import ccall hr_stream_create :: Handle -> Ptr () -> Ptr Handle -> IO Status
foreign import ccall hr_tensor_load :: CString -> Ptr Handle -> IO Status
foreign import ccall hr_tensor_data :: Handle -> Ptr (Ptr Float) -> Ptr CSize -> IO Status
foreign import ccall hr_executable_load_onnx
  :: CString -> Handle -> Ptr () -> Ptr () -> Ptr Handle -> IO Status
foreign import ccall hr_executable_run_async
  :: Handle -> Handle -> Ptr (Ptr ()) -> CSize -> Ptr () -> Ptr Handle -> IO Status
foreign import ccall hr_run_results :: Handle -> Ptr Handle -> IO Status
foreign import ccall hr_results_at :: Handle -> CSize -> Ptr Handle -> IO Status
foreign import ccall hr_future_on_ready
  :: Handle -> FunPtr Callback -> StablePtr (MVar (Maybe String)) -> IO Status

foreign export ccall completed :: Callback
foreign import ccall "&completed" completedPointer :: FunPtr Callback

failure :: Status -> IO (Maybe String)
failure = maybePeek (\status -> hr_status_message status >>= peekCString)

check :: IO Status -> IO ()
check call = call >>= \status -> (failure status `finally` hr_release status) >>= mapM_ fail

-- | Calls a function whose last parameter gives a handle, which lives to the end of the block.
make :: (Ptr Handle -> IO Status) -> ContT r IO Handle
make call = ContT $ bracket (alloca $ \out -> check (call out) >> peek out) (void . hr_release)

-- | Runs on one of Headrace's threads.
completed :: Callback
completed user status = do
  outcome <- deRefStablePtr user
  freeStablePtr user
  failure status >>= putMVar outcome

-- | Blocks only this Haskell thread until the future is ready.
await :: Handle -> IO ()
await future = do
  outcome <- newEmptyMVar
  user <- newStablePtr outcome
  check (hr_future_on_ready future completedPointer user) `onException` freeStablePtr user
  takeMVar outcome >>= mapM_ fail

-- | The first members of hr_stream_options, which are all that a binding has to declare.
withPriority :: Int32 -> (Ptr () -> IO a) -> IO a
withPriority priority use = allocaBytes 16 $ \options -> do
  pokeByteOff options 0 (16 :: CSize)
  pokeArray (options `plusPtr` 8) [priority, 0]
  use options

main :: IO ()
main = evalContT $ do
  let text = ContT . withCString
  context <- text "cpu" >>= \device -> make (hr_context_create device nullPtr)
  urgent <- ContT (withPriority (-1)) >>= make . hr_stream_create context
  pixels <- text "demo/test_images.npy" >>= make . hr_tensor_load
  path <- text "demo/digits.onnx"
  model <- make (hr_executable_load_onnx path context nullPtr nullPtr)

  feed <- text "pixels" >>= \name -> ContT (withArray [castPtr name, nullPtr, pixels])
  run <- make (hr_executable_run_async model urgent feed 1 nullPtr)
  liftIO (await run)

  tensor <- make (hr_run_results run) >>= \results -> make (hr_results_at results 0)
  liftIO $ alloca $ \address -> alloca $ \bytes -> do
    check (hr_tensor_data tensor address bytes)
    scores <- peek address >>= peekArray 10
    putStrLn ("The first digit is a " ++ show (snd (maximum (zip scores [0 :: Int ..]))))
